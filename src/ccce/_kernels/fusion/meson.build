families += {
  'fusion': {
    'bag_loss': ['f64'],
    'forest': ['f32'],
    'scoring': ['f64'],
    'softmax_loss': ['f32', 'f64'],
    'statistics': ['f32', 'f64'],
    'votes': ['f32'],
  },
}
