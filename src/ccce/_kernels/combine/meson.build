families += {'combine': {
  'bag_loss': ['f64'],
  'confusions': ['f64'],
  'forest': ['f32'],
  'neighbours': ['f32'],
  'softmax_loss': both,
  'statistics': both,
}}
