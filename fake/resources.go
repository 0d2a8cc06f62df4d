package fake

// resourceStore holds a Cloud's resources. Cloud.mu guards it.
type resourceStore struct{}
