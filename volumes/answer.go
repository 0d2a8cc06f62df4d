package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// answer is what one poll said about one disk and one instance.
type answer struct {
	// asked is when the poll began. The answer shows the cloud as it was at most
	// MaxLag before that.
	asked time.Time
	// pair is spelled as attachments spell it.
	pair     pair
	disk     cloudprovider.DiskStatus
	instance cloudprovider.InstanceDisks
	err      error
}

// badID is the error of a disk or instance that the provider cannot even ask about.
type badID struct{ error }

func (b badID) Unwrap() error { return b.error }

// fault says why the answer is none. It is a surprise if asking again may help.
func (a answer) fault() error {
	status := a.instance.Status
	own := cmp.Or(a.disk.Err, status.Err)
	switch {
	case a.err != nil:
		return surprise{fmt.Errorf("the lookup failed: %w", a.err)}
	case time.Since(a.asked) > maxAnswerAge:
		return surprise{errors.New("the answer came too late to be trusted")}
	case errors.Is(own, cloudprovider.ErrInvalid):
		return badID{own}
	case own != nil:
		return surprise{fmt.Errorf("the lookup failed: %w", own)}
	case status.State == cloudprovider.InstanceForeign:
		return badID{fmt.Errorf("the instance is %w for this provider (%s); use the provider and region that it belongs to",
			cloudprovider.ErrInvalid, status.Detail)}
	case status.State == cloudprovider.InstanceUnknown:
		return surprise{errors.New("the lookup gave no state for the instance")}
	}
	return nil
}

func (a answer) terminated() bool {
	return a.instance.Status.State == cloudprovider.InstanceGone && a.instance.Status.Terminated
}

// knowsNeither reports whether both disk and instance are merely not found, as
// all are in the wrong account or region.
func (a answer) knowsNeither() bool {
	return a.disk.NotFound && a.instance.Status.State == cloudprovider.InstanceGone && !a.terminated()
}

// attachment returns the pair's attachment as the disk sees it, which is the
// side that decides. Of several, one that is not plainly attached wins.
func (a answer) attachment() (found cloudprovider.Attachment, listed bool) {
	for _, at := range a.disk.Attachments {
		if at.Instance == a.pair.instance && (!listed || at.State != cloudprovider.AttachmentAttached) {
			found, listed = at, true
		}
	}
	return found, listed
}

// claim returns the pair's attachment as the instance sees it.
func (a answer) claim() (cloudprovider.Attachment, bool) {
	for _, at := range a.instance.Attachments {
		if at.Disk == a.pair.disk {
			return at, true
		}
	}
	return cloudprovider.Attachment{}, false
}

// otherHolder returns another instance that holds the disk.
func (a answer) otherHolder() (cloudprovider.InstanceID, bool) {
	for _, at := range a.disk.Attachments {
		if at.Instance != a.pair.instance {
			return at.Instance, true
		}
	}
	return "", false
}

// midAttach reports whether an attach has begun, and neither side shows it done. One
// that is merely queued has no device yet, and a detach would not cancel it.
func (a answer) midAttach() bool {
	found, _ := a.attachment()
	if claim, claimed := a.claim(); claimed {
		return found.State == cloudprovider.AttachmentAttaching && claim.State == found.State
	}
	return found.State == cloudprovider.AttachmentAttaching && found.Device != ""
}

// String completes the phrase "found ...".
func (a answer) String() string {
	if a.disk.NotFound {
		return "no such disk"
	}
	if len(a.disk.Attachments) == 0 {
		return "it detached"
	}
	parts := make([]string, len(a.disk.Attachments))
	for i, at := range a.disk.Attachments {
		parts[i] = describeAttachment(at)
	}
	return "it " + strings.Join(parts, " and ")
}

func describeAttachment(at cloudprovider.Attachment) string {
	var state string
	switch at.State {
	case cloudprovider.AttachmentAttaching:
		state = "attaching to "
	case cloudprovider.AttachmentAttached:
		state = "attached to "
	case cloudprovider.AttachmentDetaching:
		state = "detaching from "
	default:
		state = "in an unknown state on "
	}
	if at.Device == "" {
		return state + string(at.Instance)
	}
	return state + string(at.Instance) + " as " + at.Device
}
