package cloudnode_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
)

func TestChangesOfANewNodeDoNotLengthenItsBackoff(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, fresh)
		endOutage := w.Cloud.Inject(fake.Fault{Err: errors.New("the cloud is away")})
		w.startInitializer(cloudnode.InitializerOptions{})
		for i := range 10 {
			w.Pass(3 * time.Second)
			w.EditNode("a", labeled("agent", fmt.Sprint(i)))
		}
		w.Pass(5 * time.Second)
		endOutage()
		w.Await(35*time.Second, "a is initialized", func() bool { return !has(uninitialized)(w.Node("a")) })
	})
}
