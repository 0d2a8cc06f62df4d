package awsserver

import "slices"

// Snapshot is an EBS snapshot.
type Snapshot struct {
	ID, VolumeID string
	Tags         Tags
}

// Image is an AMI. One with no SnapshotID is another account's.
type Image struct {
	ID, Name, SnapshotID string
	Tags                 Tags
}

// AddSnapshot returns a new snapshot's ID.
func (s *Server) AddSnapshot(snapshot Snapshot) string {
	defer s.lock()()
	snapshot.ID = s.newID("snap")
	s.world.Snapshots[snapshot.ID] = &snapshot
	return snapshot.ID
}

// AddImage returns a new image's ID.
func (s *Server) AddImage(image Image) string {
	defer s.lock()()
	image.ID = s.newID("ami")
	s.world.Images[image.ID] = &image
	return image.ID
}

func describeSnapshots(r *request) ([]node, *refusal) {
	return listing[Snapshot]{set: "snapshotSet", idFilter: "snapshot-id", fields: func(s *Snapshot) []node {
		return []node{text("snapshotId", s.ID), text("volumeId", s.VolumeID), text("status", "completed"), s.Tags.set()}
	}}.serve(r, r.world.Snapshots)
}

func deleteSnapshot(r *request) ([]node, *refusal) {
	snapshot, err := find(r, r.world.Snapshots, "SnapshotId", "InvalidSnapshot.NotFound")
	if err != nil {
		return nil, err
	}
	if anyOf(r.world.Images, func(i *Image) bool { return i.SnapshotID == snapshot.ID }) {
		return nil, refuse("InvalidSnapshot.InUse", "The snapshot %s is currently in use by an image", snapshot.ID)
	}
	delete(r.world.Snapshots, snapshot.ID)
	return done()
}

func describeImages(r *request) ([]node, *refusal) {
	onlyOwn := slices.Contains(r.values("Owner"), "self")
	return listing[Image]{set: "imagesSet", idFilter: "image-id", fields: func(i *Image) []node {
		return []node{text("imageId", i.ID), text("name", i.Name), i.Tags.set(),
			element("blockDeviceMapping", element("item", text("deviceName", rootDevice),
				element("ebs", text("snapshotId", i.SnapshotID))))}
	}}.serve(r, where(r.world.Images, func(i *Image) bool { return !onlyOwn || i.SnapshotID != "" }))
}
