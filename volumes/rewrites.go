package volumes

import (
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/internal/timing"
)

// rewrites slows down the work on objects whose changes someone keeps reverting.
type rewrites struct {
	mu    sync.Mutex
	byUID map[types.UID]timing.Rewrites
}

func (r *rewrites) note(obj metav1.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byUID == nil {
		r.byUID = map[types.UID]timing.Rewrites{}
	}
	r.byUID[obj.GetUID()] = r.byUID[obj.GetUID()].After(time.Now())
}

// wait returns how long the object's next change has to wait.
func (r *rewrites) wait(obj metav1.Object) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(time.Until(r.byUID[obj.GetUID()].NotBefore()), 0)
}

func (r *rewrites) dropSettled() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byUID, func(_ types.UID, w timing.Rewrites) bool { return w.Settled(time.Now()) })
	if len(r.byUID) == 0 {
		r.byUID = nil // A map keeps the room of its largest size.
	}
}
