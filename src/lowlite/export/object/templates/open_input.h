/* Gives the input a shape, with no size under 1 or over MAX_SHAPE's. Call it before the first run.
   Returns the bytes of such a tensor. If the shape does not fit, it returns 0 and changes nothing. */
static inline size_t ${function}(void *arena, const int32_t shape[$rank]) {
    int32_t *sizes = (int32_t *)(void *)((char *)arena + $offset);
    if (!($fits)) return 0;
$moves    return $bytes;
}
