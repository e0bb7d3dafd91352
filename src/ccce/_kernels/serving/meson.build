families += {'serving': {
  'conversion': ['f64'],
  'scoring': ['f64'],
  'votes': ['f32'],
}}
