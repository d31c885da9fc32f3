"""`demo`: a real server, a sample app that sends it traces, and a view of the scores."""
