"""From a traced function to an object file, a C header and a file of weights."""
