families += {'fusion': {}}
