package fake

// diskStore holds a Cloud's disks. Cloud.mu guards it.
type diskStore struct{}
