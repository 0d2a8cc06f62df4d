package volumes_test

import (
	"context"
	"fmt"
	"log"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

func ExampleEngine() {
	ctx := context.Background()
	cloud := fake.NewCloud(fake.CloudOptions{})
	cloud.AddInstance(fake.Instance{Name: "node-a"})
	cloud.AddDisk(fake.Disk{ID: "data"})

	// This cloud does not lag. For a real one, leave MaxLag at its default.
	engine, err := volumes.NewEngine(cloud, volumes.EngineOptions{MaxLag: time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	attachment, err := engine.Attach(ctx, volumes.AttachRequest{Disk: "data", Instance: "node-a"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("attached as", attachment.DevicePath)

	err = engine.Detach(ctx, volumes.DetachRequest{
		Disk:     "data",
		Instance: "node-a",
		Check:    volumes.DevicePathsGone("/dev/disk/by-id/example-data"),
		CleanUp: func(context.Context) error {
			fmt.Println("detached, and gone from the Node")
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// attached as /dev/vda
	// detached, and gone from the Node
}

func ExampleExplain() {
	// A program would list these objects from its cluster.
	pod := func(name, node string, phase v1.PodPhase) *v1.Pod {
		claim := &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
			Spec: v1.PodSpec{
				NodeName: node,
				Volumes:  []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: claim}}},
			},
			Status: v1.PodStatus{Phase: phase},
		}
	}
	snapshot := volumes.Snapshot{
		Pods: []*v1.Pod{pod("db-old", "node-a", v1.PodRunning), pod("db-new", "node-b", v1.PodPending)},
		Claims: []*v1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"},
			Spec:       v1.PersistentVolumeClaimSpec{VolumeName: "pv"},
		}},
		Volumes: []*v1.PersistentVolume{{
			ObjectMeta: metav1.ObjectMeta{Name: "pv"},
			Spec:       v1.PersistentVolumeSpec{AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}},
		}},
		Attachments: []*storagev1.VolumeAttachment{{
			Spec: storagev1.VolumeAttachmentSpec{
				NodeName: "node-a",
				Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")},
			},
			Status: storagev1.VolumeAttachmentStatus{Attached: true},
		}},
		// With no Nodes, node-a counts as unreachable.
	}
	for _, c := range volumes.Explain(snapshot) {
		fmt.Println(c.Pod, "waits for", c.Blockers, "on", c.Holder, "because of", c.Cause)
	}
	// Output: shop/db-new waits for [shop/db-old] on node-a because of NodeUnreachable
}
