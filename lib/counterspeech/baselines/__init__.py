"""Systems that the two methods are compared with."""
