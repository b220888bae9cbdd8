// Prints the id, weights and bytes of a block for each type that this tree has.
#include "ggml.h"

#include <stdio.h>

int main(void) {
    for (int id = 0; id < GGML_TYPE_COUNT; id++) {
        const enum ggml_type type = (enum ggml_type) id;
        if (ggml_blck_size(type)) {
            printf("%d %d %zu\n", id, (int) ggml_blck_size(type), ggml_type_size(type));
        }
    }
    return 0;
}
