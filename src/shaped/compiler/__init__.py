"""From a graph to an artifact: machine code, the stages that call it, and a plan of their memory."""
