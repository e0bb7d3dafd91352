families += {'serving': {
  'scoring': ['f64'],
  'votes': ['f32'],
}}
