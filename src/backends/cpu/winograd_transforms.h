#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/simd.h"
#include "memory/cpu_workspace.h"

// For a tile d of the input and a filter g, the tile of the output is A' ((B' d B) * (G g G')) A, where * multiplies
// element by element. The matrices evaluate and interpolate polynomials at five points and at infinity.
namespace cortado::cpu::winograd {

constexpr int kSide = WinogradPlan::kSide;
// These round less than the usual 0, 1, -1, 2, -2.
constexpr double kFinitePoints[kSide - 1] = {0, 1, -1, 2, -0.5};

struct Matrix {
  int rows = 0, columns = 0;
  float at[kSide][kSide] = {};
};

constexpr Matrix transposed(const Matrix& m) {
  Matrix result{m.columns, m.rows};
  for (int i = 0; i < kSide * kSide; ++i) result.at[i / kSide][i % kSide] = m.at[i % kSide][i / kSide];
  return result;
}

// A; or with `weighted`, G.
constexpr Matrix evaluation(int coefficients, bool weighted) {
  Matrix result{kSide, coefficients};
  for (int i = 0; i < kSide - 1; ++i) {
    double power = 1;
    for (int other = 0; weighted && other < kSide - 1; ++other) {
      if (other != i) power /= kFinitePoints[i] - kFinitePoints[other];
    }
    for (int j = 0; j < coefficients; ++j, power *= kFinitePoints[i]) result.at[i][j] = static_cast<float>(power);
  }
  result.at[kSide - 1][coefficients - 1] = 1;
  return result;
}

// B'. Row i is the polynomial whose roots are all finite points but the i-th.
constexpr Matrix interpolation() {
  Matrix result{kSide, kSide};
  for (int i = 0; i < kSide; ++i) {
    float* row = result.at[i];
    row[0] = 1;
    for (int root = 0; root < kSide - 1; ++root) {
      for (int j = kSide - 1; root != i && j >= 0; --j) {
        row[j] = (j > 0 ? row[j - 1] : 0) - static_cast<float>(kFinitePoints[root]) * row[j];
      }
    }
  }
  return result;
}

template <int K>
struct Matrices {
  static constexpr int kStep = kSide + 1 - K;  // the side of a tile of the output
  static constexpr Matrix kInput = interpolation(), kFilter = evaluation(K, true),
                          kOutputGradient = evaluation(kStep, false), kOutput = transposed(kOutputGradient),
                          kFilterGradient = transposed(kFilter);
};

// A square of pixels in row-major order, each a vector of channels. A null one reads as zeros, and is not written.
using Square = std::array<float*, WinogradPlan::kPoints>;

// What follows the transform of an output.
struct Epilogue {
  const float* bias = nullptr;
  bool relu = false;
};

// Row `i` of m times a vector. Once unrolled, the zeros of m cost nothing.
template <const Matrix& m>
float dot(int i, const float* vector) {
  float sum = -0.F;  // the zero that adding leaves out
#pragma GCC unroll 6
  for (int j = 0; j < m.columns; ++j) {
    if (m.at[i][j] != 0) sum += m.at[i][j] * vector[j];
  }
  return sum;
}

// to = m from m', for each channel.
template <const Matrix& m, bool kEpilogue = false>
void transform(const Square& from, const Square& to, int channels, Epilogue epilogue) {
  constexpr int kChunk = 256;
  static constexpr float kZeros[kChunk] = {};
  float discarded[kChunk];
  for (int first = 0; first < channels; first += kChunk) {
    const float* in[m.columns][m.columns];
    float* out[m.rows][m.rows];
    for (int i = 0; i < m.columns * m.columns; ++i)
      in[i / m.columns][i % m.columns] = from[i] != nullptr ? from[i] + first : kZeros;
    for (int i = 0; i < m.rows * m.rows; ++i)
      out[i / m.rows][i % m.rows] = to[i] != nullptr ? to[i] + first : discarded;
    const float* bias = epilogue.bias != nullptr ? epilogue.bias + first : kZeros;
    const float floor = epilogue.relu ? 0 : -INFINITY;
    const int count = std::min(kChunk, channels - first);
    CORTADO_INDEPENDENT_ITERATIONS
    for (int c = 0; c < count; ++c) {
      float half[m.rows][m.columns];
#pragma GCC unroll 6
      for (int j = 0; j < m.columns; ++j) {
        float column[m.columns];
#pragma GCC unroll 6
        for (int i = 0; i < m.columns; ++i) column[i] = in[i][j][c];
#pragma GCC unroll 6
        for (int i = 0; i < m.rows; ++i) half[i][j] = dot<m>(i, column);
      }
#pragma GCC unroll 36
      for (int i = 0; i < m.rows * m.rows; ++i) {
        float result = dot<m>(i % m.rows, half[i / m.rows]);
        if constexpr (kEpilogue) {
          result += bias[c];
          result = result < floor ? floor : result;
        }
        out[i / m.rows][i % m.rows][c] = result;
      }
    }
  }
}

}  // namespace cortado::cpu::winograd
