package fake

// logSize bounds the logs of calls and requests, so that long runs stay small.
const logSize = 20_000

// recent is the latest entries of a log, oldest first.
type recent[T any] []T

func (r *recent[T]) add(entry T, limit int) {
	if len(*r) >= limit {
		clear((*r)[:1])
		*r = (*r)[1:]
	}
	*r = append(*r, entry)
}

// sum adds up the counts that a filter covers.
func sum[K comparable](counts map[K]int, filter []K) int {
	total := 0
	for key, n := range counts {
		if covers(filter, key) {
			total += n
		}
	}
	return total
}
