"""Product returns: stateless HTTP front ends over workers whose progress is durable."""
