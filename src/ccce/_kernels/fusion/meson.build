families += {'fusion': {'probe': ['f32', 'f64']}}
