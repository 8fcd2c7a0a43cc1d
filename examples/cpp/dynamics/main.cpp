// Molecular dynamics of eight atoms, with forces from a scripted potential and no Python.
//
//     dynamics potential.pt 100000
#include <ATen/ops/from_blob.h>
#include <blockmap.hpp>
#include <sys/resource.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cmath>
#include <cstdio>

constexpr int64_t ATOMS = 8;
constexpr double TIME_STEP = 0.002;

class Potential {
  public:
    explicit Potential(const std::string& path) : module_(torch::jit::load(path)) {
        blockmap::move_module(module_, at::kCPU, at::kDouble);
    }

    // Writes the forces, and returns the energy.
    double compute(std::vector<double>& positions, std::vector<double>& forces) {
        const auto array = view(positions).requires_grad_();
        const auto block = blockmap::make_block(array, atoms_, {xyz_}, blockmap::single_labels());
        const auto input = blockmap::make_map(blockmap::single_labels(), {block});

        const auto output = module_.forward({input}).toCustomClass<blockmap::TensorMapHolder>();

        const auto energy = blockmap::sum_over_samples(output, "atom")->block()->values();
        view(forces).copy_(-torch::autograd::grad({energy}, {array})[0]);
        return energy.item<double>();
    }

  private:
    // A tensor over the program's own memory.
    static at::Tensor view(std::vector<double>& buffer) {
        return at::from_blob(buffer.data(), {ATOMS, 3, 1}, at::kDouble);
    }

    torch::jit::Module module_;
    // Labels never change, so they are made once.
    blockmap::Labels atoms_ = blockmap::range_labels("atom", ATOMS);
    blockmap::Labels xyz_ = blockmap::range_labels("xyz", 3);
};

void simulate(Potential potential, long steps) {
    // The corners of a cube, a little out of place, at rest. Every mass is 1.
    std::vector<double> positions(3 * ATOMS), velocities(3 * ATOMS), forces(3 * ATOMS);
    for (size_t i = 0; i < positions.size(); i++) {
        positions[i] = 1.1 * (i / 3 >> i % 3 & 1) + 0.02 * std::sin(i * i);
    }

    double energy = potential.compute(positions, forces);
    for (long step = 1; step <= steps; step++) {
        for (size_t i = 0; i < positions.size(); i++) { // Velocity Verlet
            velocities[i] += TIME_STEP / 2 * forces[i];
            positions[i] += TIME_STEP * velocities[i];
        }
        energy = potential.compute(positions, forces);
        double kinetic = 0;
        for (size_t i = 0; i < positions.size(); i++) {
            velocities[i] += TIME_STEP / 2 * forces[i];
            kinetic += velocities[i] * velocities[i] / 2;
        }
        if (step == 1 || step % 1000 == 0) {
            rusage usage{};
            getrusage(RUSAGE_SELF, &usage);
            std::printf("step %ld kinetic %.9f total %.9f peak_kib %ld\n", step, kinetic,
                        kinetic + energy, usage.ru_maxrss);
        }
    }
    for (size_t i = 0; i < positions.size(); i++) {
        std::printf("position %.17g force %.17g\n", positions[i], forces[i]);
    }
}

int main(int count, char** arguments) {
    if (count != 3) {
        std::fprintf(stderr, "usage: %s potential.pt steps\n", arguments[0]);
        return 2;
    }
    try {
        simulate(Potential(arguments[1]), std::stol(arguments[2]));
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
