families += {'serving': {
  'conversion': ['f64'],
  'deciding': ['f64'],
  'scoring': ['f64'],
  'tallies': both,
  'votes': ['f32'],
}}
