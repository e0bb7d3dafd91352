families += {'fusion': {'scoring': ['f64'], 'forest': ['f32'], 'votes': ['f32'], 'statistics': ['f32', 'f64'], 'softmax_loss': ['f32', 'f64']}}
