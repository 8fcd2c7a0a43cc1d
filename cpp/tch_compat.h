// Force-included when torch-sys is compiled. Its generated wrappers name a few functions that
// newer torch has removed; blockmap calls none of them, so stand-ins that throw are enough.
#pragma once

#if __has_include(<ATen/ATen.h>)
#include <stdexcept>
#include <tuple>
#include <vector>

namespace torch {

template <class Result> Result removed_from_torch() {
    throw std::runtime_error("this function was removed from torch");
}

#if !__has_include(<ATen/ops/cholesky.h>)
template <class T> T cholesky(const T&, bool) { return removed_from_torch<T>(); }
template <class T> T cholesky_out(T&, const T&, bool) { return removed_from_torch<T>(); }
#endif

#if !__has_include(<ATen/ops/qr.h>)
template <class T> auto qr(const T&, bool) { return removed_from_torch<std::tuple<T, T>>(); }
template <class T> auto qr_out(T&, T&, const T&, bool) {
    return removed_from_torch<std::tuple<T, T>>();
}
#endif

#if !__has_include(<ATen/ops/align_tensors.h>)
template <class List> List align_tensors(const List&) { return removed_from_torch<List>(); }
#endif

} // namespace torch

// A method cannot be added from outside its class, so the call is redirected.
#if !__has_include(<ATen/ops/align_as.h>)
#define align_as(other) view_as(::torch::removed_from_torch<::at::Tensor>())
#endif

#endif
