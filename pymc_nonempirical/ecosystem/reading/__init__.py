"""Reading networks and tables of species, however they were written down."""
