package fake_test

import (
	"testing"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

func TestMain(m *testing.M) {
	// A default handler of informer errors sleeps until the real time of day,
	// which is decades away in a synctest bubble.
	utilruntime.ErrorHandlers = nil
	m.Run()
}
