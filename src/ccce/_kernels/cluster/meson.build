families += {'cluster': {
  'chains': both,
  'farthest': both,
  'kmeans_plus_plus': both,
  'linkage': ['f64'],
  'lloyd': both,
  'local_search': both,
  'means': both,
  'measures': both,
  'nearest': both,
  'seed_distances': both,
  'sparse_search': both,
}}
