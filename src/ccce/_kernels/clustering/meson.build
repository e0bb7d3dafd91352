families += {'clustering': {}}
