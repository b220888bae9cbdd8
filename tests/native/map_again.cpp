// Reads a mapped file, maps all but its first and last pages again, and prints what stayed resident and the sums.
#include "llama/pages.h"

#include <fcntl.h>
#include <numeric>
#include <unistd.h>

static long resident_pages() {
    long size = 0, resident = 0;
    FILE * file = fopen("/proc/self/statm", "r");
    const bool is_read = fscanf(file, "%ld %ld", &size, &resident) == 2;
    fclose(file);
    return is_read ? resident : 0;
}

int main(int, char ** words) {
    const int file = open(words[1], O_RDONLY);
    const size_t bytes = size_t(lseek(file, 0, SEEK_END)), page = size_t(sysconf(_SC_PAGESIZE));
    auto * data = (unsigned char *) mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
    const long sum = std::accumulate(data, data + bytes, 0L), before = resident_pages();
    bitstate::map_again(data + page, bytes - 2 * page - 7, file, page);
    const long released = (before - resident_pages()) * long(page);
    printf("%ld %ld %ld\n", released, sum, std::accumulate(data, data + bytes, 0L));
}
