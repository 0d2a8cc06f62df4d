// Package option checks the numbers in Options, so that every package treats zero
// alike and refuses a bad value in the same words.
package option

import (
	"cmp"
	"fmt"
	"time"
)

// OrDefault gives a zero option its default, and refuses a negative one.
func OrDefault[T int | time.Duration](name string, option *T, fallback T) error {
	if *option < 0 {
		return fmt.Errorf("%s is %v; use a positive value, or zero for the default", name, *option)
	}
	*option = cmp.Or(*option, fallback)
	return nil
}
