/* Writes the output's shape in the last run, if that succeeded. Returns its bytes. */
static inline size_t ${function}(const void *arena, int32_t shape[$rank]) {
    const int32_t *sizes = (const int32_t *)(const void *)((const char *)arena + $offset);
$moves    return $bytes;
}
