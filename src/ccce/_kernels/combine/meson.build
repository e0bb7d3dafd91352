families += {'combine': {
  'bag_loss': ['f64'],
  'forest': ['f32'],
  'softmax_loss': both,
  'statistics': both,
}}
