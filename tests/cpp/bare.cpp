// Uses nothing of blockmap, so only the CMake target keeps the library linked.
#include <memory>
#include <string>

// From <torch/custom_class.h>, which takes long to compile.
namespace c10 {
struct ClassType;
}
namespace torch {
std::shared_ptr<c10::ClassType> getCustomClass(const std::string& name);
}

int main() { return torch::getCustomClass("__torch__.torch.classes.blockmap.TensorMap") ? 0 : 1; }
