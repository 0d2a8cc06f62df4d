package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// Check is a caller's own test that an operation has taken effect, such as a
// look at the Node's devices. Its error says what is not so yet, and it is
// repeated until it returns nil or the operation's Timeout ends.
type Check func(context.Context) error

// DevicePathsGone returns a check that passes once none of the paths exists. A
// symbolic link counts as the device that it leads to. A path that cannot be
// examined is not gone.
func DevicePathsGone(paths ...string) Check {
	paths = slices.Clone(paths)
	return func(context.Context) error {
		for _, path := range paths {
			switch _, err := os.Stat(path); {
			case err == nil:
				return fmt.Errorf("device path %s still exists", path)
			case !errors.Is(err, fs.ErrNotExist):
				return fmt.Errorf("a device path cannot be examined: %w", err)
			}
		}
		return nil
	}
}
