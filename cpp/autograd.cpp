// An autograd node whose backward pass is a Rust closure.
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "generated/src/device/ffi.rs.h"
#include "tensor.hpp"

namespace blockmap::detail {
namespace {

namespace autograd = torch::autograd;

class AdjointNode final : public autograd::Node {
  public:
    explicit AdjointNode(rust::Box<Adjoint> adjoint) : adjoint_(std::move(adjoint)) {}

    std::string name() const override { return "BlockmapBackward"; }

    TensorList apply(TensorList&& gradients) override {
        if (!gradients.at(0).defined()) {
            return TensorList(num_outputs());
        }
        c10::SmallVector<bool, 16> needed;
        for (size_t i = 0; i < num_outputs(); i++) {
            needed.push_back(task_should_compute_output(i));
        }
        TensorList outputs;
        outputs.reserve(needed.size());
        backward(*adjoint_, gradients[0], {needed.data(), needed.size()}, outputs);
        return outputs;
    }

  private:
    rust::Box<Adjoint> adjoint_;
};

// Torch holds nodes by shared_ptr in some supported versions, and by intrusive_ptr in others.
template <class Node> auto make_node(rust::Box<Adjoint> adjoint) {
    if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
        return c10::make_intrusive<Node>(std::move(adjoint));
    } else {
        return std::make_shared<Node>(std::move(adjoint));
    }
}

} // namespace

bool is_grad_enabled() { return at::GradMode::is_enabled(); }

void set_grad_enabled(bool enabled) { at::GradMode::set_enabled(enabled); }

std::unique_ptr<TensorList> new_tensor_list() { return std::make_unique<TensorList>(); }

void push_tensor(TensorList& list, const at::Tensor& tensor) { list.push_back(tensor); }

void push_undefined(TensorList& list) { list.emplace_back(); }

void attach(const at::Tensor& output, const TensorList& inputs, rust::Box<Adjoint> adjoint) {
    auto node = make_node<AdjointNode>(std::move(adjoint));
    node->set_next_edges(autograd::collect_next_edges(inputs));
    autograd::set_history(output, node);
}

} // namespace blockmap::detail
