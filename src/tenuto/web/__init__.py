"""The server and the studio. They call `workflows`, and hold no logic of their own."""
