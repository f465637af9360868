"""The front doors: check a call, choose the route, run it and report trouble."""
