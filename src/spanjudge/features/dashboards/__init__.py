"""The overviews of all projects, of one project and of one attachment."""
