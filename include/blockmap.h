/* The C interface of libblockmap.so. docs/c-api.md has an overview.
 *
 * Every function but blockmap_free and blockmap_last_error returns a status, and writes its
 * results only on success. No panic or exception crosses this interface. Text is UTF-8.
 *
 * A DLManagedTensorVersioned that is passed in belongs to blockmap from then on, even if the call
 * fails: its deleter runs once, after its last user is gone, on any thread. One that is returned
 * belongs to the caller, who must call its deleter. Its definition is in any dlpack.h of
 * version 1, such as torch's <ATen/dlpack.h>.
 *
 * CUDA memory that is passed in is used after all the work that its device has at that moment.
 * CUDA memory that is returned is ready for the legacy default stream, unless another is named.
 * You may call its deleter while work on that stream still uses it.
 */
#ifndef BLOCKMAP_H
#define BLOCKMAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;

/* A handle on labels, a block or a map. Every handle that is returned must be freed. Handles share
 * their content, so they can be freed in any order, and passing one never consumes it. Threads can
 * share a handle, except with the two functions that change one. */
typedef struct blockmap_object blockmap_object;

typedef int32_t blockmap_status;
enum {
    BLOCKMAP_OK = 0,
    BLOCKMAP_VALUE_ERROR = 1,
    BLOCKMAP_INDEX_ERROR = 2,
    BLOCKMAP_TYPE_ERROR = 3,
    BLOCKMAP_IO_ERROR = 4,
    BLOCKMAP_MEMORY_ERROR = 5,
    BLOCKMAP_BUFFER_ERROR = 6,
    BLOCKMAP_RUNTIME_ERROR = 7
};

/* What a handle or a file holds. */
enum { BLOCKMAP_LABELS = 0, BLOCKMAP_BLOCK = 1, BLOCKMAP_MAP = 2 };

/* The origins that always exist. */
enum { BLOCKMAP_ORIGIN_TORCH = 0, BLOCKMAP_ORIGIN_NUMPY = 1 };

/* The message of this thread's last failure, valid until its next one. */
const char* blockmap_last_error(void);

/* Frees a handle. NULL is allowed. */
void blockmap_free(blockmap_object* object);

/* The number of entries of labels, samples of a block, or blocks of a map. */
blockmap_status blockmap_len(const blockmap_object* object, size_t* len);

/* ---- Origins: they decide in which form Python gets a block's values. ---- */

/* The same name always gives the same origin. */
blockmap_status blockmap_register_origin(const char* name, uint32_t* origin);
/* The name is valid until the process ends. */
blockmap_status blockmap_origin_name(uint32_t origin, const char** name);
blockmap_status blockmap_origin(const blockmap_object* object, uint32_t* origin);

/* ---- Labels. Text that is returned is valid until this thread asks for more. ---- */

/* `values` has one row of integers for each entry. Labels copy it. */
blockmap_status blockmap_labels_new(const char* const* names, size_t count,
                                    struct DLManagedTensorVersioned* values,
                                    blockmap_object** labels);
blockmap_status blockmap_labels_name(const blockmap_object* labels, size_t dimension,
                                     const char** name);
/* Gives -1 if there is no such entry. */
blockmap_status blockmap_labels_position(const blockmap_object* labels, const int32_t* entry,
                                         size_t count, int64_t* position);

/* The values of a block, or the int32 entries of labels (read-only), without a copy. */
blockmap_status blockmap_values(const blockmap_object* object,
                                struct DLManagedTensorVersioned** values);
/* The same, for use on `stream`: a cudaStream_t of the block's device, or (void*)-1 if the caller
 * does its own waiting. It is ignored for host memory, where the entries of labels always are. */
blockmap_status blockmap_values_on_stream(const blockmap_object* object, void* stream,
                                          struct DLManagedTensorVersioned** values);

/* ---- Blocks ---- */

/* `axes` has labels for each axis of `values`: the samples, any components, and the properties.
 * The block shares the memory of `values`. */
blockmap_status blockmap_block_new(struct DLManagedTensorVersioned* values, uint32_t origin,
                                   const blockmap_object* const* axes, size_t count,
                                   blockmap_object** block);
/* `axis` may count from the end: 0 is the samples, and -1 the properties. */
blockmap_status blockmap_block_labels(const blockmap_object* block, int64_t axis,
                                      blockmap_object** labels);
/* Changes this handle only. */
blockmap_status blockmap_block_add_gradient(blockmap_object* block, const char* parameter,
                                            const blockmap_object* gradient);
blockmap_status blockmap_block_gradient(const blockmap_object* block, const char* parameter,
                                        blockmap_object** gradient);
/* Gives NULL past the last one. */
blockmap_status blockmap_block_parameter(const blockmap_object* block, size_t index,
                                         const char** parameter);

/* ---- Maps ---- */

blockmap_status blockmap_map_new(const blockmap_object* keys, const blockmap_object* const* blocks,
                                 size_t count, blockmap_object** map);
blockmap_status blockmap_map_keys(const blockmap_object* map, blockmap_object** keys);
blockmap_status blockmap_map_block(const blockmap_object* map, int64_t index,
                                   blockmap_object** block);
/* Changes this handle only. */
blockmap_status blockmap_map_set_info(blockmap_object* map, const char* key, const char* value);
/* Gives NULL if there is no such key. */
blockmap_status blockmap_map_get_info(const blockmap_object* map, const char* key,
                                      const char** value);

/* `keys` are labels with the dimensions to move. They have no entries, or for the properties,
 * exactly those to keep. */
blockmap_status blockmap_keys_to_properties(const blockmap_object* map, const blockmap_object* keys,
                                            double fill_value, int32_t sort_samples,
                                            blockmap_object** result);
blockmap_status blockmap_keys_to_samples(const blockmap_object* map, const blockmap_object* keys,
                                         double fill_value, int32_t sort_samples,
                                         blockmap_object** result);
blockmap_status blockmap_components_to_properties(const blockmap_object* map,
                                                  const char* const* names, size_t count,
                                                  blockmap_object** result);

/* ---- Files ---- */

/* Makes a dense, writable host array for a file to be read into. `code`, `bits` and `lanes` are
 * those of a DLDataType. Returns NULL to fail the load. */
typedef struct DLManagedTensorVersioned* (*blockmap_allocate)(void* context, const int64_t* shape,
                                                              size_t ndim, uint8_t code,
                                                              uint8_t bits, uint16_t lanes);

/* As `realloc`. Returns NULL to fail the save. */
typedef void* (*blockmap_reallocate)(void* context, void* buffer, size_t size);

/* `content` is what the file must hold. The arrays get `origin`; with a NULL `allocate`, blockmap
 * allocates them. */
blockmap_status blockmap_load(const char* path, int32_t content, uint32_t origin,
                              blockmap_allocate allocate, void* context, blockmap_object** object);
blockmap_status blockmap_load_buffer(const uint8_t* buffer, size_t size, int32_t content,
                                     uint32_t origin, blockmap_allocate allocate, void* context,
                                     blockmap_object** object);

/* Atomic: on failure, a file that was there is unchanged. */
blockmap_status blockmap_save(const char* path, const blockmap_object* object);
/* `*buffer` has room for `*capacity` bytes, and may be NULL. If that is too few, `reallocate` is
 * called once, and both are updated. `*size` becomes the length of the file. */
blockmap_status blockmap_save_buffer(const blockmap_object* object, uint8_t** buffer,
                                     size_t* capacity, size_t* size, blockmap_reallocate reallocate,
                                     void* context);

#ifdef __cplusplus
}
#endif

#endif
