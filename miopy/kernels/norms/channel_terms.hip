// Batch, group and instance norm. With a group's mean m, its s = 1 / sqrt(variance + eps), the
// normed n = (x - m) s and the upstream gradient g, taken back through the activation:
//
//   output = activation(n w + b + residual)          grad_weight = sum(g n)    grad_bias = sum(g)
//   grad_input = s (g w - mean(g w) - n mean(g w n))  grad_residual = g
//
// This is what their formula for cells shares with that for rows, so that a forward by one and a
// backward by the other agree on which side of a kink each element lies.
//
// Macros: BACKWARD; MEASURES unless m and the variance are the running ones; the ACTIVATION's
// struct; ADDS if there is a residual, and then the backward reads the output too.
#pragma once
#include "activations/activations.hip"

enum { weight, bias, running_mean, running_var, grad_weight, grad_bias };

struct Unchanged {
  MIOPY_INLINE float value(float x) const { return x; }
  MIOPY_INLINE float back(float, float upstream) const { return upstream; }
};

struct Rectified {
  MIOPY_INLINE float value(float x) const { return rectify(x); }
  MIOPY_INLINE float back(float x, float upstream) const { return x <= 0 ? 0 : upstream; }
};

struct Swished : SiLU {
  MIOPY_INLINE float back(float x, float upstream) const { return derivatives(x).by[0] * upstream; }
};

// Before the activation an output is (x - centre) * factor + shift.
struct Affine {
  float centre, factor, shift;

  MIOPY_INLINE float operator()(float x) const { return fmaf(x - centre, factor, shift); }

  // These take an element of each input.
  MIOPY_INLINE float output(const float* in) const {
    return ACTIVATION().value(ADDS ? (*this)(in[0]) + in[ADDS] : (*this)(in[0]));
  }
  MIOPY_INLINE float upstream(const float* in) const {
    return ACTIVATION().back(ADDS ? in[BACKWARD * 2] : (*this)(in[0]), in[BACKWARD]);
  }
};

// A gradient is g * factor + (x - centre) * slope + offset.
struct Pull {
  float slope, offset;

  MIOPY_INLINE float gradient(const Affine& affine, float x, float upstream) const {
    const float rest = fmaf(x - affine.centre, slope, offset);
    return MEASURES ? fmaf(upstream, affine.factor, rest) : upstream * affine.factor;
  }
};

// The mean is centre + residue. A large one has more digits that matter than a float holds.
struct Normaliser {
  float centre, residue, scale;

  MIOPY_INLINE Affine affine(float weight, float bias) const {
    const float factor = scale * weight;
    return {centre, factor, MEASURES ? fmaf(-residue, factor, bias) : bias};
  }

  // The sum of g n, from those of g and of g (x - centre).
  MIOPY_INLINE float normed(float plain, float deviated) const {
    return (MEASURES ? fmaf(-residue, plain, deviated) : deviated) * scale;
  }

  // From the means of g w and of g w n.
  MIOPY_INLINE Pull pull(float plain, float normed) const {
    const float slope = -normed * scale * scale;
    return {slope, -plain * scale - slope * residue};
  }
};
