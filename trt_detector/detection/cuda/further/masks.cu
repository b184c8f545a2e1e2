// The GPU form of `make_masks` in detection/further.py. A thread makes one cell of a patch, and
// a row of blocks takes one object at a time.

// Along one axis: the prototype cells on either side of a patch's cell, and the second's share.
struct PrototypePair {
  int before, after;
  float share;
};

__device__ inline PrototypePair prototype_pair(float low, float high, int cell, int axis) {
  const float along = (cell + 0.5f) / PATCH_SIDE, last = PROTOTYPE_SIZE[axis] - 1;
  const float centre = low * (1 - along) + high * along;
  const float place = fminf(fmaxf(centre * PROTOTYPE_DENSITY[axis] - 0.5f, 0.f), last);
  return {(int)place, min((int)place + 1, (int)last), place - floorf(place)};
}

__device__ inline float prototype_at(const Tensor& maps, int channel, int y, int x) {
  if (PROTOTYPES_LAST) return maps[(y * PROTOTYPE_SIZE[0] + x) * PROTOTYPE_COUNT + channel];
  return maps.stored_at(maps.offset(channel, y, x));
}

extern "C" __global__ void __launch_bounds__(PATCH_THREADS)
    make_masks(const Tensor* outputs, const Selection* selection, const int* kept_indices,
               Result* result) {
  // The compiler reads four weights at once, which must not reach into `scores`.
  __align__(16) __shared__ float weights[(PROTOTYPE_COUNT + 3) / 4 * 4];
  // The patches lie in the host's memory, where a few wide writes arrive sooner than many bytes.
  __shared__ uint8 scores[PATCH_THREADS];
  unsigned* patches = (unsigned*)selection->further_results;
  const Tensor maps = outputs[PROTOTYPE_OUTPUT];
  const int count = result->tally.count, cell = blockIdx.x * PATCH_THREADS + threadIdx.x;
  for (int object = blockIdx.y; object < count; object += gridDim.y) {
    for (int channel = threadIdx.x; channel < PROTOTYPE_COUNT; channel += PATCH_THREADS)
      weights[channel] = further_values(outputs, kept_indices[object])[channel];
    __syncthreads();

    const Candidate box = result->boxes[object];
    const PrototypePair x = prototype_pair(box.left, box.right, cell % PATCH_SIDE, 0);
    const PrototypePair y = prototype_pair(box.top, box.bottom, cell / PATCH_SIDE, 1);
    float logit = 0;
#pragma unroll 4
    for (int channel = 0; channel < PROTOTYPE_COUNT; channel++) {
      const float upper = prototype_at(maps, channel, y.before, x.before) * (1 - x.share) +
                          prototype_at(maps, channel, y.before, x.after) * x.share;
      const float lower = prototype_at(maps, channel, y.after, x.before) * (1 - x.share) +
                          prototype_at(maps, channel, y.after, x.after) * x.share;
      logit += weights[channel] * (upper * (1 - y.share) + lower * y.share);
    }
    if (0 * logit != 0) atomicOr(&result->tally.faults, (int)NOT_FINITE);
    const float score = ceilf(logit * STEPS_PER_LOGIT) + (PATCH_INSIDE - 1);
    scores[threadIdx.x] = (uint8)fminf(fmaxf(score, 0.f), 255.f);
    __syncthreads();

    if (threadIdx.x < PATCH_THREADS / 4) {
      const uint8* four = scores + 4 * threadIdx.x;
      patches[(object * PATCH_SIDE * PATCH_SIDE + blockIdx.x * PATCH_THREADS) / 4 + threadIdx.x] =
          four[0] | four[1] << 8 | four[2] << 16 | (unsigned)four[3] << 24;
    }
  }
}
