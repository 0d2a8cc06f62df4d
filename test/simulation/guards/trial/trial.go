// Package trial switches safety guards off, and counts how often each is decisive.
//
// The controllers do not import it. The guards command makes them, in a build overlay.
package trial

import (
	"fmt"
	"os"
	"sync"
)

const (
	// Variable is the environment variable that names the guard to remove.
	Variable = "REMOVED_GUARD"
	// Format is that of a line of [Report]: a seed, a count and a guard.
	Format = "seed %d needs a guard %d times: %q\n"
)

var (
	removed = os.Getenv(Variable)

	mu       sync.Mutex
	decisive = map[string]int{}
)

// Holds returns a guard's condition, or false if the guard is removed.
func Holds(guard string, condition bool) bool {
	if condition {
		mu.Lock()
		defer mu.Unlock()
		decisive[guard]++
	}
	return condition && guard != removed
}

// Report prints the guards whose conditions were true since the last report.
func Report(seed uint64) {
	mu.Lock()
	defer mu.Unlock()
	for guard, times := range decisive {
		fmt.Printf(Format, seed, times, guard)
	}
	clear(decisive)
}
