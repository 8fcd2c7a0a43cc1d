/* A simulation code's use of the C API: share its own arrays, merge them, save into its own buffer
 * and load into its own memory. It counts its arrays, to show that each is freed exactly once.
 *
 * docs/c-api.md has the command that builds it. */
#include <ATen/dlpack.h>
#include <blockmap.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, blockmap_last_error());     \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define TRY(call) REQUIRE((call) == BLOCKMAP_OK)

typedef struct DLManagedTensorVersioned Managed;

static int live_arrays = 0;

typedef struct {
    Managed managed;
    int64_t shape[2], strides[2];
} Matrix;

static void delete_matrix(Managed* managed) {
    free(managed->dl_tensor.data);
    free(managed);
    live_arrays--;
}

/* A new matrix of zeros. It has the signature of `blockmap_allocate`. */
static Managed* allocate(void* context, const int64_t* shape, size_t ndim, uint8_t code,
                         uint8_t bits, uint16_t lanes) {
    (void)context;
    Matrix* matrix = ndim == 2 ? malloc(sizeof(Matrix)) : NULL;
    if (matrix == NULL) {
        return NULL;
    }
    *matrix = (Matrix){.shape = {shape[0], shape[1]}, .strides = {shape[1], 1}};
    matrix->managed = (Managed){
        .version = {1, 3},
        .deleter = delete_matrix,
        .dl_tensor = {.data = calloc(shape[0] * shape[1], bits / 8),
                      .device = {kDLCPU, 0},
                      .ndim = 2,
                      .dtype = {code, bits, lanes},
                      .shape = matrix->shape,
                      .strides = matrix->strides},
    };
    live_arrays++;
    return &matrix->managed;
}

static void* reallocate(void* context, void* buffer, size_t size) {
    (void)context;
    return realloc(buffer, size);
}

static Managed* column_of(const void* values, int64_t count, uint8_t code, uint8_t bits) {
    Managed* column = allocate(NULL, (int64_t[]){count, 1}, 2, code, bits, 1);
    memcpy(column->dl_tensor.data, values, count * bits / 8);
    return column;
}

static blockmap_object* labels_of(const char* name, const int32_t* values, int64_t count) {
    blockmap_object* labels;
    TRY(blockmap_labels_new(&name, 1, column_of(values, count, kDLInt, 32), &labels));
    return labels;
}

/* The charges of some atoms. The block takes the array over, and shares its memory. */
static blockmap_object* charges_of(uint32_t origin, const int32_t* atoms, const double* charges,
                                   int64_t count) {
    blockmap_object* axes[] = {labels_of("atom", atoms, count), labels_of("q", (int32_t[]){0}, 1)};
    Managed *given = column_of(charges, count, kDLFloat, 64), *returned;
    const void* address = given->dl_tensor.data;
    blockmap_object* block;
    TRY(blockmap_block_new(given, origin, (const blockmap_object* const*)axes, 2, &block));
    TRY(blockmap_values(block, &returned));
    REQUIRE(returned->dl_tensor.data == address);
    returned->deleter(returned);
    blockmap_free(axes[0]);
    blockmap_free(axes[1]);
    return block;
}

int main(void) {
    uint32_t origin;
    TRY(blockmap_register_origin("my-simulation", &origin));

    blockmap_object *keys = labels_of("type", (int32_t[]){1, 8}, 2), *map, *merged;
    blockmap_object* blocks[] = {charges_of(origin, (int32_t[]){1, 2}, (double[]){0.4, 0.5}, 2),
                                 charges_of(origin, (int32_t[]){0}, (double[]){-0.9}, 1)};
    TRY(blockmap_map_new(keys, (const blockmap_object* const*)blocks, 2, &map));
    TRY(blockmap_map_set_info(map, "unit", "e"));
    blockmap_free(blocks[0]);
    blockmap_free(blocks[1]);
    REQUIRE(live_arrays == 2);

    /* A failure is a status and a message, and an array that was given is still freed. */
    REQUIRE(blockmap_keys_to_samples(map, keys, 0.0, 1, &merged) == BLOCKMAP_VALUE_ERROR);
    printf("expected failure: %s\n", blockmap_last_error());
    REQUIRE(blockmap_block_new(column_of("x", 1, kDLInt, 8), origin, NULL, 0, &merged) != 0);
    REQUIRE(live_arrays == 2);

    blockmap_object* moved = labels_of("type", (int32_t[]){0}, 0);
    TRY(blockmap_keys_to_samples(map, moved, 0.0, 1, &merged));
    blockmap_free(moved);
    blockmap_free(keys);
    blockmap_free(map);
    REQUIRE(live_arrays == 0);

    uint8_t* buffer = NULL;
    size_t capacity = 0, size;
    blockmap_object *loaded, *block;
    TRY(blockmap_save_buffer(merged, &buffer, &capacity, &size, reallocate, NULL));
    TRY(blockmap_load_buffer(buffer, size, BLOCKMAP_MAP, origin, allocate, NULL, &loaded));
    free(buffer);
    blockmap_free(merged);

    const char* unit;
    Managed* values;
    TRY(blockmap_map_get_info(loaded, "unit", &unit));
    TRY(blockmap_map_block(loaded, 0, &block));
    TRY(blockmap_values(block, &values));
    blockmap_free(block);
    blockmap_free(loaded);
    REQUIRE(live_arrays == 1);
    const double* charges = values->dl_tensor.data;
    printf("charges: %g %g %g %s\n", charges[0], charges[1], charges[2], unit);
    values->deleter(values);
    REQUIRE(live_arrays == 0);
    return 0;
}
