// The kernels of the fused executor; program.rs writes their jobs. `make generate` compiles this
// file to kernels.ptx.
//
// One launch runs any number of jobs. A job is a count of independent elements, and owns the blocks
// of the grid from its `first_block` on. No thread reads what another writes, so the results do not
// depend on scheduling, and a plain loop over the threads gives the same ones on the host.

typedef unsigned int u32;
typedef unsigned long long u64;

enum : u64 { THREADS = 256, PER_THREAD = 4, IS_LIST = 1ULL << 63, ABSENT = 0xffffffff };

// Either the first of consecutive positions, or IS_LIST and where they are among the lists.
struct Positions {
    u64 code;

    __device__ u64 at(const u32* lists, u64 index) const {
        return code & IS_LIST ? lists[(code & ~IS_LIST) + index] : code + index;
    }
};

// Some axes of an array, fastest first. Each is a length and a stride of two words each.
struct Axes {
    u64 start, count;

    // The distance in elements from the first element to the one at `index`.
    __device__ u64 offset(const u32* lists, u64 index) const {
        u64 result = 0;
#pragma unroll 1
        for (u64 axis = 0; axis < count; axis++) {
            const u32* words = lists + start + 4 * axis;
            const u64 len = words[0] | u64(words[1]) << 32, stride = words[2] | u64(words[3]) << 32;
            const u64 rest = axis + 1 < count ? index / len : 0;
            result += (index - rest * len) * stride;
            index = rest;
        }
        return result;
    }
};

// Moves rows and columns, as bits. Where a position is ABSENT, or with no source, writes `fill`.
struct Copy {
    u64 first_block, count;
    u64 source, output, size;
    u64 middle, columns, output_columns, row_stride, column_stride;
    Axes middle_axes;
    Positions from_rows, from_columns, to_rows, to_columns;
    u64 fill[2];

    template <class T> __device__ void move(bool has_data, u64 from, u64 to, u64 word) const {
        ((T*)output)[to] = has_data ? ((const T*)source)[from] : T(word);
    }

    __device__ void run(const u32* lists, u64 element) const {
        const u64 line = element / columns, column = element - line * columns;
        const u64 row = line / middle, between = line - row * middle;
        const u64 from_row = from_rows.at(lists, row), from_column = from_columns.at(lists, column);
        const bool has_data = source != 0 && from_row != ABSENT && from_column != ABSENT;
        const u64 from = from_row * row_stride + middle_axes.offset(lists, between) +
                         from_column * column_stride;
        const u64 to = (to_rows.at(lists, row) * middle + between) * output_columns +
                       to_columns.at(lists, column);
        if (size == 1) {
            move<unsigned char>(has_data, from, to, fill[0]);
        } else if (size == 2) {
            move<unsigned short>(has_data, from, to, fill[0]);
        } else if (size == 4) {
            move<u32>(has_data, from, to, fill[0]);
        } else if (size == 8) {
            move<u64>(has_data, from, to, fill[0]);
        } else {
            move<u64>(has_data, 2 * from, 2 * to, fill[0]);
            move<u64>(has_data, 2 * from + 1, 2 * to + 1, fill[1]);
        }
    }
};

// Adds up the members of each group along one axis, in order and in float64.
struct Sum {
    u64 first_block, count;
    u64 source, source_size, output, output_size;
    u64 groups, inner, stride, has_divisors;
    Axes outer_axes, inner_axes;
    Positions starts, members, divisors;

    __device__ void run(const u32* lists, u64 element) const {
        const u64 cell = element / inner, outer = cell / groups, group = cell - outer * groups;
        const u64 first =
            outer_axes.offset(lists, outer) + inner_axes.offset(lists, element - cell * inner);
        double sum = -0.0;
        const u64 end = starts.at(lists, group + 1);
        for (u64 member = starts.at(lists, group); member < end; member++) {
            const u64 at = first + members.at(lists, member) * stride;
            sum += source_size == 4 ? ((const float*)source)[at] : ((const double*)source)[at];
        }
        if (has_divisors) {
            sum /= double(divisors.at(lists, group));
        }
        if (output_size == 4) {
            ((float*)output)[element] = float(sum);
        } else {
            ((double*)output)[element] = sum;
        }
    }
};

// An array times `factors` if there are any, or else times or over `number`.
struct Term {
    u64 source, factors, is_division;
    double number;
    Axes source_axes, factor_axes;

    template <class T> __device__ T at(const u32* lists, u64 element, u64 factor) const {
        const T value = ((const T*)source)[source_axes.offset(lists, element)];
        if (factors != 0) {
            return value * ((const T*)factors)[factor_axes.offset(lists, factor)];
        }
        return is_division ? value / T(number) : value * T(number);
    }
};

// The first term plus the second, or plus `offset` if that has no source. Each row takes the
// factors of the row that `factor_rows` gives, which repeat along it.
struct Combine {
    u64 first_block, count;
    u64 output, size, row_len, factor_row_len;
    double offset;
    Positions factor_rows;
    Term terms[2];

    template <class T> __device__ void write(const u32* lists, u64 element, u64 factor) const {
        const T second = terms[1].source != 0 ? terms[1].at<T>(lists, element, factor) : T(offset);
        ((T*)output)[element] = terms[0].at<T>(lists, element, factor) + second;
    }

    __device__ void run(const u32* lists, u64 element) const {
        const u64 factor =
            factor_rows.at(lists, element / row_len) * factor_row_len + element % factor_row_len;
        if (size == 4) {
            write<float>(lists, element, factor);
        } else {
            write<double>(lists, element, factor);
        }
    }
};

template <class Job> __device__ void run_block(const u32* lists, const Job* jobs, u64 count) {
    u64 low = 0, high = count;
    while (high - low > 1) {
        const u64 middle = (low + high) / 2;
        if (jobs[middle].first_block <= blockIdx.x) {
            low = middle;
        } else {
            high = middle;
        }
    }
    const Job job = jobs[low];
    const u64 first = (blockIdx.x - job.first_block) * THREADS * PER_THREAD + threadIdx.x;
#pragma unroll 1
    for (u64 step = 0; step < PER_THREAD && first + step * THREADS < job.count; step++) {
        job.run(lists, first + step * THREADS);
    }
}

extern "C" __global__ void blockmap_copy(const u32* lists, const Copy* jobs, u64 count) {
    run_block(lists, jobs, count);
}

extern "C" __global__ void blockmap_sum(const u32* lists, const Sum* jobs, u64 count) {
    run_block(lists, jobs, count);
}

extern "C" __global__ void blockmap_combine(const u32* lists, const Combine* jobs, u64 count) {
    run_block(lists, jobs, count);
}
