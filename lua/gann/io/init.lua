-- Adds saving and loading to the gann table.
require 'gann.io.tensors'
require 'gann.plot'
require 'gann.io.models'
require 'gann.io.t7'
