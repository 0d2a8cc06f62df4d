package failover_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
	"github.com/ccmkit/ccmkit/test/process"
)

// Neither manager elects a leader, so nothing but the attacher's own care stops the
// one that wakes.
func TestAWokenManagerLeavesADiskThatCameBack(t *testing.T) {
	t.Parallel()
	server, plane := moto.Start(t), controlplane.Start(t)
	aws := clouds.NewAWS(t, server)
	machine, disk := aws.Launch(t, 1)[0], aws.AddDisk(t)
	attachments := plane.Client.StorageV1().VolumeAttachments()
	_, err := plane.Client.StorageV1().CSINodes().Create(t.Context(), &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: machine.NodeName},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: machine.ID}}},
	}, metav1.CreateOptions{})
	check(t, err)
	wanted := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: machine.NodeName},
	}
	plane.AddHeldVolume(t, wanted, disk)
	awaitAttached := func() {
		process.Eventually(t, "the disk is attached", func() error {
			va, err := attachments.Get(t.Context(), wanted.Name, metav1.GetOptions{})
			if err == nil && !va.Status.Attached {
				err = fmt.Errorf("its status is %+v", va.Status)
			}
			return err
		})
	}

	// The first manager reaches moto through a proxy, which stops it as its detach returns.
	var first atomic.Pointer[process.Process]
	var frozen atomic.Bool
	freeze := sync.OnceFunc(func() {
		first.Load().Signal(syscall.SIGSTOP)
		frozen.Store(true)
	})
	target, err := url.Parse(server.URL)
	check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ModifyResponse = func(*http.Response) error {
		if server.Calls()["DetachVolume"] > 0 {
			freeze()
		}
		return nil
	}
	proxy := httptest.NewServer(forward)
	t.Cleanup(proxy.Close)
	flags := []string{
		"--cloud-provider=aws", "--cluster-name=prod", "--controllers=volume-attachment-controller",
		"--volume-attacher-name=" + driver, "--volume-max-lag=2s",
	}
	first.Store(plane.StartManager(t, append(server.Env(), "AWS_ENDPOINT_URL="+proxy.URL), flags...))
	awaitAttached()
	check(t, attachments.Delete(t.Context(), wanted.Name, metav1.DeleteOptions{}))
	process.Eventually(t, "the first manager is frozen", func() error {
		if !frozen.Load() {
			return fmt.Errorf("the calls are %v", server.Calls())
		}
		return nil
	})

	second := plane.StartDeployedManager(t, server.Env(), flags...)
	process.Eventually(t, "the second manager has finished the detach", func() error {
		if _, err := attachments.Get(t.Context(), wanted.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the VolumeAttachment is not gone: %w", err)
		}
		return nil
	})
	_, err = attachments.Create(t.Context(), wanted, metav1.CreateOptions{})
	check(t, err)
	awaitAttached()
	second.Signal(syscall.SIGKILL)
	second.Wait(t)

	// An error has the woken manager look at the disk again. It works on one name at a
	// time, so once it has done that, its old detach has ended.
	_, err = attachments.Patch(t.Context(), wanted.Name, types.MergePatchType,
		[]byte(`{"status": {"attachError": {"message": "look again"}}}`), metav1.PatchOptions{}, "status")
	check(t, err)
	first.Load().Signal(syscall.SIGCONT)
	process.Eventually(t, "the first manager has caught up", func() error {
		if n := strings.Count(first.Load().Output(), "Attached a disk"); n < 2 {
			return fmt.Errorf("it has logged %d attaches", n)
		}
		return nil
	})
	if calls, holders := server.Calls(), aws.Holders(t, disk); calls["DetachVolume"] != 1 || len(holders) != 1 {
		t.Errorf("after the calls %v the disk is on %v, want one detach and one holder", calls, holders)
	}
}
