both = ['f32', 'f64']
families += {'clustering': {
  'farthest': both,
  'greedy': both,
  'linkage': ['f64'],
  'lloyd': both,
  'measures': both,
  'nearest': both,
  'potential': both,
  'sampling': both,
}}
