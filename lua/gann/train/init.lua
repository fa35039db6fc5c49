-- Adds fit, predict and evaluate to the gann table.
require 'gann.train.evaluate'
require 'gann.train.fit'
require 'gann.train.predict'
