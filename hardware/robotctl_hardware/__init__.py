"""Real arms: the ZeroMQ server and client, and the arm and camera drivers."""
