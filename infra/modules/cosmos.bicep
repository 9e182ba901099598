// A serverless account for the registry. The container is made here, since a data role cannot make one.
param name string
param database string
param container string
param isPrivate bool
param location string = resourceGroup().location

resource account 'Microsoft.DocumentDB/databaseAccounts@2024-05-15' = {
  name: name
  location: location
  kind: 'GlobalDocumentDB'
  properties: {
    databaseAccountOfferType: 'Standard'
    locations: [{ locationName: location, failoverPriority: 0 }]
    capabilities: [{ name: 'EnableServerless' }]
    // One instance writes an entry and another reads it: a weaker level could bring back a revoked role.
    consistencyPolicy: { defaultConsistencyLevel: 'Strong' }
    disableLocalAuth: true
    minimalTlsVersion: 'Tls12'
    publicNetworkAccess: isPrivate ? 'Disabled' : 'Enabled'
  }

  resource sqlDatabase 'sqlDatabases' = {
    name: database
    properties: { resource: { id: database } }

    resource registry 'containers' = {
      name: container
      properties: { resource: { id: container, partitionKey: { kind: 'Hash', paths: ['/id'] } } }
    }
  }
}
