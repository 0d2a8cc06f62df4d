package volumes_test

import (
	"context"
	"fmt"
	"log"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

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
	held := newAttachment("pv", "node-a")
	held.Status.Attached = true
	snapshot := volumes.Snapshot{
		Pods:        []*v1.Pod{newPod("shop", "db-old", "node-a", v1.PodRunning), newPod("shop", "db-new", "node-b", v1.PodPending)},
		Claims:      []*v1.PersistentVolumeClaim{newClaim("shop", "pv")},
		Volumes:     []*v1.PersistentVolume{newVolume("pv", "data")},
		Attachments: []*storagev1.VolumeAttachment{held},
		Nodes:       []*v1.Node{newNode("node-a", v1.ConditionUnknown)},
	}
	for _, c := range volumes.Explain(snapshot) {
		fmt.Println(c.Pod, "waits for", c.Blockers, "on", c.Holder, "because of", c.Cause)
	}
	// Output: shop/db-new waits for [shop/db-old] on node-a because of NodeUnreachable
}
