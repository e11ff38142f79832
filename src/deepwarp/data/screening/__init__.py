"""The checks that a table passes through before it is learned from, whichever way it comes in."""
