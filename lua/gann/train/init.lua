-- Adds fit, predict, evaluate and Log to the gann table.
require 'gann.train.evaluate'
require 'gann.train.fit'
require 'gann.train.log'
require 'gann.train.predict'
