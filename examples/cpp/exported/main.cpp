// Energies and forces from a potential that AOTInductor compiled, with no Python or TorchScript.
//
//     exported potential.pt2 positions.mts results.mts
#include <ATen/core/Formatting.h>
#include <blockmap.hpp>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>

blockmap::TensorMap evaluate(const std::string& package, const blockmap::TensorMap& positions) {
    torch::inductor::AOTIModelPackageLoader model(package);
    const auto trees = model.get_call_spec();
    const auto outputs = model.run(blockmap::flatten_inputs(trees[0], {positions}));
    return blockmap::rebuild_outputs(trees[1], outputs).toCustomClass<blockmap::TensorMapHolder>();
}

int main(int count, char** arguments) {
    if (count != 4) {
        std::cerr << "usage: " << arguments[0] << " potential.pt2 positions.mts results.mts\n";
        return 2;
    }
    try {
        const auto results = evaluate(arguments[1], blockmap::load(arguments[2]));
        std::cout << "energies:\n"
                  << results->block()->values() << "\nforces:\n"
                  << -results->block()->gradient("positions")->values().squeeze(2) << '\n';
        blockmap::save(arguments[3], results);
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
